"""What runs on the measured machine. It needs only Python 3.8, NumPy and a runtime."""

class Clock:
    """Time that passes only in calls and sleeps."""

    def __init__(self):
        self.now_ns = 0

    def perf_counter_ns(self):
        return self.now_ns

    def perf_counter(self):
        return self.now_ns / 1e9

    def sleep(self, duration_s):
        self.now_ns += round(duration_s * 1e9) + 1

    def call(self, duration_ns):
        def spend():
            self.now_ns += duration_ns()

        return spend

def usual_side(name: str) -> int:
    return 224 if name in ("resnet18", "vit-tiny") else 32

"""Once-for-All (Cai et al., ICLR 2020). Its spaces, accuracy models and evolution can be imported without torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from effbench_methods.once_for_all.method import OnceForAll

__all__ = ["OnceForAll"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from effbench_methods.once_for_all.method import OnceForAll

    return OnceForAll

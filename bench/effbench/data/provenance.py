"""Where `bench run` makes the test split, a file says so, and no later command tests it on its training images."""

from collections.abc import Mapping
from itertools import compress

from effbench import keys
from effbench.data.source import ImageList, Source
from effbench.data.splits import Splits

_MARKS, _MARK_BYTES = 16, 8
_BY_CONTENT = "by content"  # Such a split holds for any other list of the same files.


def of_split(source: Source, splits: Splits) -> dict[str, str]:
    """For a file's origin: marks by which some training images are known again, and how the test images were drawn."""
    if source.has_test_images or splits.train is None:
        return {}
    digests = sorted(set(compress(source.digests.get(splits.train.origin, ()), splits.train.chosen.tolist())))
    marks = [digest[:_MARK_BYTES].hex() for digest in digests[-_MARKS:]] or [source.fingerprint]
    drawn = keys.digest([source.fingerprint, splits.test.chosen.tobytes()])
    return {"images": " ".join(marks), "split": _BY_CONTENT if digests and not source.groups else drawn}


def may_have_trained(images: ImageList, origin: Mapping[str, str]) -> bool:
    """Whether a file of that origin may have been trained on images that would be scored."""
    if images.source.has_test_images or "images" not in origin:
        return False
    return origin.get("data") == images.name or _is_marked(images.source, origin)


def is_same_split(source: Source, now: Mapping[str, str], origin: Mapping[str, str]) -> bool:
    """`now` is what `of_split` gives for the source."""
    return now["split"] == origin.get("split") and _is_marked(source, origin)


def _is_marked(source: Source, origin: Mapping[str, str]) -> bool:
    own = {digest[:_MARK_BYTES].hex() for digests in source.digests.values() for digest in digests}
    return not (own or {source.fingerprint}).isdisjoint(origin["images"].split())

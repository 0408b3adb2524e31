"""Per-attempt seeds. A fixed seed would make every repeat the same sample."""

from evalharness.model import Json

SEED_NAMES = ("seed", "random_seed")  # the second is Mistral's


def offset_seeds(request: Json, offset: int) -> Json:
    """Return `request` with `offset` added to its seed, which for an application is nested one level deep."""
    updated = _offset_top_level_seed(request, offset)
    for key, value in request.items():
        if isinstance(value, dict) and key != "vars":
            updated = updated | {key: _offset_top_level_seed(value, offset)}
    return updated


def _offset_top_level_seed(settings: Json, offset: int) -> Json:
    for name in SEED_NAMES:
        seed = settings.get(name)
        if type(seed) is int and seed >= 0:  # -1 requests a random seed
            settings = settings | {name: seed + offset}
    return settings

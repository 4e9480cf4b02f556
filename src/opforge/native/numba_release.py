"""Which releases of numba work, for users' loops and for the extra `fast` alike."""

import re

OLDEST = "0.68"


def complaint(version: str) -> str:
    """Why this release will not do, or nothing."""
    found, needed = (tuple(map(int, re.findall(r"\d+", x))) for x in (version, OLDEST))
    if found >= needed:
        return ""
    return f"numba {version} is too old. Run: pip install 'numba>={OLDEST}'"

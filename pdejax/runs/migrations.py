"""Reads the `config.json` of each earlier format as the current one. No file is changed."""

from typing import Any

FORMAT_VERSION = 3


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """An option that a format lacks takes its default, which must keep the earlier behaviour."""
    config = dict(record["config"])
    if record["format_version"] < 2:
        # Format 1 had label smoothing for PDE+ alone, as an option of that method.
        config["method"] = dict(config["method"])
        config["label_smoothing"] = config["method"].pop("label_smoothing", 0.0)
    if record["format_version"] < 3:
        # Earlier formats stretched every image file, and held all data in memory.
        config |= {"crop_share": 0.0, "streaming": "needed"}
    return record | {"config": config}

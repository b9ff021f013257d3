"""Reads the `config.json` of each earlier format as the current one. No file is changed."""

from typing import Any

FORMAT_VERSION = 2


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """An option that a format lacks takes its default, which must keep the earlier behaviour."""
    config = dict(record["config"])
    if record["format_version"] < 2:
        # Format 1 had label smoothing for PDE+ alone, as an option of that method.
        config["method"] = dict(config["method"])
        config["label_smoothing"] = config["method"].pop("label_smoothing", 0.0)
    return record | {"config": config}

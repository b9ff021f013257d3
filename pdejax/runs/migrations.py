"""Reads the `config.json` of each earlier format as the current one. No file is changed."""

from typing import Any

FORMAT_VERSION = 5

_EARLY_TABLES = (".csv", ".tsv", ".tab", ".txt")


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
    if record["format_version"] < 4 and config["data"].lower().endswith(_EARLY_TABLES):
        # Earlier formats had other guesses, so the columns that they used are named.
        data = record["data"]
        numbered = range(1, data["input_shape"][0] + 1 + bool(config["label_column"]))
        config["keep_columns"] = data.get("feature_names") or [f"column {n}" for n in numbered]
    return record | {"config": config}

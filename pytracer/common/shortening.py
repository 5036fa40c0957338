"""Text cut to length, between words."""


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    kept = text[: most - 5]
    words = kept.rpartition(" ")[0]
    return f"{words if 2 * len(words) >= len(kept) else kept[:-1]} [...]"  # Chinese has no spaces

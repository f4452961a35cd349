"""Group consecutive integers into ranges, for descriptions and cron fields."""


def group_ranges(values: list[int]) -> list[tuple[int, int]]:
    """Group sorted `values` as (first, last) ranges. Fewer than 3 consecutive ones stay single."""
    groups: list[list[int]] = []
    for value in values:
        if groups and groups[-1][-1] == value - 1:
            groups[-1].append(value)
        else:
            groups.append([value])
    return [
        pair
        for group in groups
        for pair in (
            [(group[0], group[-1])] if len(group) > 2 else [(value, value) for value in group]
        )
    ]

"""The three strategies. Each gives a schedule for a dispatch, or a reason for declining."""

"""Agreement, progress and failure: what keeps the ranks in step."""

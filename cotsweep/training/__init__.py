"""The training loop, its optimisers, schedules and events."""

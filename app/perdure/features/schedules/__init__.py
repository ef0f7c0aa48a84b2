"""Starting executions on cron schedules."""

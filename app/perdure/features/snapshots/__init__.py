"""Reading a flow's snapshots, and moving one to another installation."""

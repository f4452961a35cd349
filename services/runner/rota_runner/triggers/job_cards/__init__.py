"""The job card trigger: wakes a session for cards committed to its jobs directory."""

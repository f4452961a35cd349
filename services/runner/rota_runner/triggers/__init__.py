"""Sources of runs other than the schedule. Each implements `base.Trigger`."""

# An agent machine. It has no owner key, so the console is disabled.
services:
  console:
    profiles: [unused]

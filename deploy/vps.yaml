# A relay with the bridge and no session. The runner is kept to deliver the bridge's notices.
services:
  bridge:
    profiles: !reset []
  console:
    profiles: [unused]
  cage-main:
    profiles: [unused]
  add-main:
    profiles: [unused]

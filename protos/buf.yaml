# `make lint` compares schedule.proto and its imports with the release. The other files may be
# renamed, which buf would report, so tests/migration/test_wire_compatibility.py checks those.
version: v2
breaking:
  use:
    - FILE

"""Imports routines from other schedulers' files and iCalendar; exports iCalendar. No I/O.

`detection.read_file` detects a file's format and parses it; `ical.exporter` writes iCalendar.
"""

"""Connects the fleet to phones: Scala transports, the iCalendar feed and a liveness monitor."""

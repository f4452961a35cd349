"""Notifications to the owner.

`outbox` stores them, `delivery_worker` sends and retries them, and `retry_policy` sets the delays.
"""

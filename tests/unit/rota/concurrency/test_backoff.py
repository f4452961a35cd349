from rota.concurrency.backoff import ExponentialBackoff


def test_delay_doubles_up_to_maximum():
    backoff = ExponentialBackoff(0.25, 3)
    assert [backoff.advance() for _ in range(6)] == [0.25, 0.5, 1, 2, 3, 3]


def test_reset_restores_initial_delay():
    backoff = ExponentialBackoff(1, 60)
    backoff.advance()
    assert backoff.delay == 2
    backoff.reset()
    assert backoff.advance() == 1


def test_large_retry_count_does_not_overflow():
    assert ExponentialBackoff(0.2, 20, factor=1.5).compute_delay(10**6) == 20


def test_jitter_shortens_delay_by_at_most_its_fraction():
    backoff = ExponentialBackoff(10, 10, jitter=0.3)
    delays = {backoff.advance() for _ in range(100)}
    assert len(delays) > 1
    assert 7 <= min(delays) <= max(delays) <= 10

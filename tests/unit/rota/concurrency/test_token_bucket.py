from rota.concurrency.token_bucket import TokenBucket


def test_token_bucket_allows_burst_then_limits_rate():
    bucket = TokenBucket(rate_per_s=2, burst=10)
    assert bucket.consume(10, now_s=100) == 0
    assert bucket.consume(4, now_s=100) == 2
    assert bucket.consume(1, now_s=102) == 0.5
    assert bucket.consume(11, now_s=9999) == 0.5


def test_has_tokens_is_false_until_balance_is_positive():
    bucket = TokenBucket(rate_per_s=2, burst=10)
    bucket.consume(14, now_s=100)
    assert [bucket.has_tokens(now_s=now_s) for now_s in (101, 102, 103)] == [False, False, True]

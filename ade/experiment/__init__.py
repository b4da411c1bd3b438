"""What both research loops need: training, evaluating, retries, the cache, metering and evidence."""

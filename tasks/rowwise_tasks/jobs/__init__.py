"""Creates jobs: submitting, restoring, idempotency keys, and the broker that wakes workers."""

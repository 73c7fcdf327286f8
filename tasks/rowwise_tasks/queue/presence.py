"""The worker's health check under its released name, which users' Compose files may still run."""

from rowwise_tasks.worker.heartbeat import check_health

if __name__ == "__main__":
    check_health()

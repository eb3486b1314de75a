"""The Kubernetes backend: one pod for each run, made and reached by the person's own `kubectl`."""

"""The state that control flow uses: counters, flags, mutexes and scopes. Also collectives across replicas."""

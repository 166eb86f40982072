"""One run: the round loop, its timers, observation and checkpoints."""

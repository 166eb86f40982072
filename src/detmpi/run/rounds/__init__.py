"""One run: the round loop, its timers, observation and checkpoints.

Rounds run in *blocks* of about a quarter of a second. After each, and off the clock, the
*observer* brings the true losses and gradients and every rank's costs to the server. There the
*history* adds them to the run's series and decides whether it goes on.
"""

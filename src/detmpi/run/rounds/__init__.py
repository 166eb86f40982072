"""One run: the round loop, its timers, observation and checkpoints.

Rounds run in *blocks* of about a quarter of a second. After each, and off the clock, the *meter*
brings every rank's costs to the server, and the *observer* the true losses and gradients. There the
*history* adds them to the run's series and decides whether it goes on.
"""

"""What a rank's time in a round is spent on. At any moment it is in exactly one phase."""

PHASES = ("gradient", "compress", "uplink", "server", "downlink", "wait")
GRADIENT, COMPRESS, UPLINK, SERVER, DOWNLINK, WAIT = range(len(PHASES))
OBSERVING = len(PHASES)  # off the clock: no series holds it
COMPUTING = [GRADIENT, COMPRESS, SERVER]  # the phases without messages or waiting in them

STAGES = ("start", "load", "setup", "rounds", "observation", "write")  # of a job's wall time

"""Running a job: the plan, set-up, the round loop, timers and observation."""

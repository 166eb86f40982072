"""A job's own checks, made by one process before the job is launched. MPI is never started."""

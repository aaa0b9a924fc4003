"""A sample's code and its certificate. Start at `problem`, which defines the shared names.

dictionary, problem, prior      what is solved
certificate, gap, rounding      how well a code solves it
engine, plan                    running a solver, and choosing one
admm, fista, batched            the solvers on all rows, and the loop that they share
working_set                     the solver for sparse codes on the CPU. Its parts: shortlist,
                                restricted, members, sweeps, groups
lockstep, tile_sweeps           the same for a GPU
widening, local_problem         the working set on each sample's nearest rows
rounds                          the rules that both working sets follow
residuals                       the class residuals of a code, for the `mean` rule
"""

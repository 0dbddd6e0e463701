"""The words and phrases that the grammar knows, by kind. `kind=value` gives them a value."""

_ENTRIES = {
    # Sizes
    "node": "node, nodes, server, servers, machine, machines, host, hosts, box, boxes, nnodes, "
    "nnode, computers, nods, nds",
    "gpu": "gpu, gpus, card, cards, device, devices, accelerator, accelerators, gcd, gcds, tile, "
    "tiles, xpu, xpus, ngpus, ngpu, graphics card, graphics cards, video cards, chip, chips, "
    "superchip, superchips, dies, g p u, g p us, g p u s",
    "rank": "rank, ranks, process, processes, proc, procs, nproc, nprocs, replicas, workers",
    "task": "task, tasks, ntasks, mpi rank, mpi ranks, mpi task, mpi tasks, mpi process, "
    "mpi processes, slurm task, slurm tasks",
    "world": "world size, worldsize",
    "per": "per, /",
    "each": "each, every, apiece, a piece, ea",
    "total": "total, in total, altogether, all together, overall, in all, combined, all told, "
    "totalling, totaling",
    "times": "x, *, by",
    "modifier": "full, whole, entire, complete, compute, computing, physical, dedicated, separate, "
    "exclusive, nvidia, amd, intel, available, worker, different, identical, logical, tesla, "
    "nos . of, nos of, nos, pieces, pcs, units, "
    "instinct, sxm, pcie, distributed, parallel, big, fat, small, standard",
    "vague": "few, several, some, many, multiple, multi, handful, bunch, lots, lot, dozens, "
    "hundreds, multinode",
    "count": "count, number, num, no of, no . of, nr, amount, #",
    "cpu": "cpu, cpus, core, cores, thread, threads, vcpus",
    "bytes": "gb, gib, tb, tib, mb, gig, gigs, gigabytes, terabytes",
    "graph": "graph, graphs, dataset, knowledge graph, "
    "mesh, meshes, tree, trees, layer, layers, edges, vertices, molecule, "
    "molecules, hidden, cora, subgraph, subgraphs",
    # Times
    "unit=1": "s, sec, secs, second, seconds",
    "unit=60": "m, min, mins, minute, minutes, mn",
    "unit=3600": "h, hr, hrs, hour, hours",
    "unit=86400": "d, day, days",
    "unit=604800": "week, weeks",
    "fraction=0.5": "half",
    "fraction=0.25": "quarter, quarters",
    "time": "time, walltime, wall time, wall, wallclock, wall clock, wall clock time, time limit, "
    "timelimit, limit, runtime, run time, duration, max time, wt, capped at, cap at, cap it at, "
    "cap, limited to, time budget, should last, to last, must last",
    "sometime": "overnight, all night, weekend, few hours, several hours, few days, several days, "
    "few minutes, as long as possible, as long as allowed",
    # Methods
    "framework=pytorch": "pytorch, torch, py torch, pie torch",
    "framework=deepspeed": "deepspeed, deep speed, ds",
    "framework=accelerate": "accelerate, hf accelerate, huggingface accelerate, face accelerate",
    "framework=lightning": "lightning, pytorch lightning, pytorch lighting, torch lightning, "
    "ptl, pl",
    "framework=megatron": "megatron, megatron lm, megatron core, megatron deepspeed, mcore",
    "strategy=ddp": "ddp, d d p, distributeddataparallel, distributed data parallel, "
    "distributed data parallelism",
    "strategy=fsdp": "fsdp, fsdp 1, fsdp 2, f s d p, hsdp, fullyshardeddataparallel, "
    "fully sharded, fully sharded data parallel, fully sharded data parallelism, full shard",
    "strategy=3d": "3 d parallel, 3 d parallelism, 3 d parallelization",
    "replicated": "data parallel, data parallelism, dataparallel, dp",
    "zero": "zero, zero redundancy optimizer",
    "strategy=zero3": "zero infinity",
    "stage": "stage, level, z",
    "degree=tensor_parallel": "tp, tensor parallel, tensor parallelism, tensor model parallel, "
    "tensor model parallelism",
    "degree=pipeline_parallel": "pp, pipeline parallel, pipeline parallelism, pipeline stages, "
    "pipeline model parallel, pipeline model parallelism",
    "axis=tensor_parallel": "tensor",
    "axis=pipeline_parallel": "pipeline",
    "launcher=torchrun": "torchrun, torch run, torchelastic, torch elastic, torch distributed run, "
    "torch distributed launch",
    "launcher=accelerate": "accelerate launch, accelerate launcher",
    "launcher=deepspeed": "deepspeed launcher, deepspeed launch, deepspeed runner, "
    "deepspeed command, deepspeed cli, deepspeed own launcher",
    "launcher=direct": "direct launch, direct launcher",
    "fan_out": "srun, mpiexec, mpirun, ibrun, aprun",
    "backend=nccl": "nccl, rccl",
    "backend=gloo": "gloo",
    "backend=xccl": "xccl, oneccl, ccl",
    # Labels, which a value follows
    "label=account": "account, acct, acc, project, proj, allocation, alloc, charge, charged, bill, "
    "billed, billing, grant, award, charge code, repo",
    "label=queue": "queue, partition, qos, q",
    "label=job_name": "job name, jobname, name, named, call it, name it, name the job, "
    "call the job, job called, job named, call the run, name the run, job is called, "
    "job is named, call this job, name this job",
    "label=workdir": "workdir, work dir, working dir, working directory, work directory, cwd, cd, "
    "chdir, working folder",
    "label=conda_env": "conda, conda env, conda environment, conda activate, mamba env, "
    "mamba environment, mamba activate, micromamba activate, source activate",
    "label=venv": "venv, virtualenv, virtual env, virtual environment",
    "label=environment": "env, environment",
    "label=container": "container, image, container image, apptainer, singularity, shifter, sif, "
    "podman, podman hpc, pyxis, enroot",
    "label=modules": "module, modules, module load, load module, load modules, load, loading",
    "label=port": "port, master port",
    "label=entrypoint": "entrypoint, entry point, entry, script, program, file",
    "label=gpu_type": "gpu type, gpu model",
    # Places
    "site": "cluster, system, supercomputer, site, hpc, target, platform",
    "here": "locally, localhost, this machine, this computer, this box, this laptop, my machine, "
    "this workstation, my computer, laptop, workstation, desktop, macbook, my pc, my mac, "
    "local machine, my own machine, local box, local computer, own computer, own pc, own box, "
    "personal computer, personal machine, home computer, home pc, dev box, dev machine, this pc",
    # Stances
    "not": "not, no, without, never, avoid, instead of, rather than, don't, dont, except, nor, "
    "neither, can't, cannot, won't, skip, forget, no longer, as opposed to, anything but, "
    "anywhere but, drop, dropped, ditched, abandoned, gave up on, stopped using, away from, "
    "everything but, anything besides, everything besides, apart from, aside from, exclude, "
    "excluding, avoiding, stay off, keep off, stay out of, keep it out of, steer clear of, "
    "other than, shouldn't, isn't, doesn't, ignore, w / o, "
    "than, aren't, haven't, too big for, too large for, too much for, too slow on",
    "past": "used to, previously, formerly, originally, ran, was, were, currently, worked, works, "
    "used, last time, last week, last month, last year, yesterday, earlier, old, tried, tested, "
    "so far, until now, right now, been, usually, normally, had, did, trained, wrote, written, "
    "developed, debugged, prototyped, runs fine, runs ok, at the moment, already, previous, "
    "last run, last job, existing, current, died, hung, timed out, "
    "benchmarked, profiled, validated, piloted, experimented, evaluated, practised, practiced, "
    "took, finished running, before going, before moving, before submitting, before scaling",
    "want": "now, want, wants, need, needs, would like, i'd like, we'd like, please, pls, plz, "
    "this time, today, move, moving, migrate, migrating, switch, switching, scale, scaling, give, "
    "let's, lets, but, so, next, should, will, i'll, we'll, try, go, convert, porting, new, told, "
    "asked, bump, can you, could you, hoping, wondering, thinking, planning, trying, make, ->, "
    "ready, time to, for real, this one",
    "fix": "actually, make that, make it, sorry, i mean, i meant, meant, wait, no wait, oops, "
    "scratch that, strike that, correction, instead, rather, or rather, on second thought, "
    "on second thoughts, change that, change it, change to, never mind, nevermind, edit, update, "
    "err, er, my bad, better, nope, whoops, hmm, "
    "let's do, let's go with, let's say, "
    "let's make it, should be, should have been",
    "bad": "wrong, down, busy, broken, offline, unavailable, too, oom, ooms, oomed, failed, fails, "
    "crashed, crashes, didn't work, doesn't work, does not work, did not work, won't fit, retired, "
    "expired, not enough, isn't enough, wasn't enough, out of memory, maintenance, ran out, "
    "runs out of memory, ran out of memory, "
    "runs out, swamped, deprecated, obsolete, overkill, used up, exhausted, decommissioned, "
    "unnecessary, not needed, isn't needed, not necessary, isn't necessary, not required, "
    "not supported, isn't supported, not working, isn't working, not available, isn't available, "
    "not an option, isn't an option, won't work, false, disabled, a typo, a mistake, "
    "can't hold, cannot hold, can't handle, cannot handle",
    # Glue
    "article": "a, an",
    "the": "the, my, our, its, their, this, that, these, those, your, his, her",
    "is": "is, are, be, :, =, called, equals, set to",
    "or": "or, vs, versus",
    "hedge": "no more than, not more than, more than, less than, no longer than,  "
    "about, around, roughly, approximately, approx, ~, just, only, up to, at most, "
    "at least, max, maximum, maybe, like, say, exactly, probably, perhaps, uh, um, really",
    "stop": "., !, ?, ;, \n",
    "word": "on, onto, at, in, into, inside, to, for, from, with, w, of, and, &, +, @, use, using, "
    "uses, via, across, over, under, through, between, among, as, it, i, we, me, us, you, i'm, "
    "it's, i've, run, runs, running, launch, launched, launching, submit, train, training, job, "
    "jobs, has, have, having, all, both, same, then, also, plus, if, when, which, because, since, "
    "thanks, thank, thx, can, could, would, do, get, start, set, size, degree, way, there, here, "
    "python, launcher, plain, directly, framework, strategy, backend, id, code, split, spread, "
    "after, before, within, by, until, them, they, ok, okay, yes, again, request, reserve, "
    "later today, later tonight, later this, "
    "never used, never run, never tried, not used, haven't used, haven't run, not only, "
    "has not run, have not run, hasn't run, why not, "
    "book, type, takes, take, long, based, style, mode, setup, but, asap, ty",
}

_SMALL = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

Meaning = tuple[str, str]


def _phrases() -> dict[tuple[str, ...], Meaning]:
    numbers = {word: value for value, word in enumerate(_SMALL.split(), 1)}
    numbers |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
    numbers |= {"single": 1, "lone": 1, "pair": 2, "both": 2, "couple": 2, "dual": 2, "quad": 4}
    numbers |= {"dozen": 12, "half a dozen": 6, "half dozen": 6, "hundred": 100, "thousand": 1000}
    phrases = {tuple(word.split()): ("number", str(value)) for word, value in numbers.items()}
    for entry, listed in _ENTRIES.items():
        kind, _, value = entry.partition("=")
        for phrase in listed.split(", "):
            phrases.setdefault(tuple(phrase.split(" ")), (kind, value))
    return phrases


def words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


ENVIRONMENTS = words("container conda_env venv")
PHRASES = _phrases()
OPENERS = frozenset(phrase[0] for phrase in PHRASES if len(phrase) > 1)
WORDS = frozenset(word for phrase in PHRASES for word in phrase)
LONGEST_PHRASE = max(map(len, PHRASES))


def kind_of(word: str) -> str:
    """The kind of a lone word; "name" if the lexicon lacks it."""
    return PHRASES.get((word.lower(),), ("name", ""))[0]

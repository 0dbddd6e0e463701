"""Where the lab departs from the centre that it poses as. Results print these."""

# Forced in every Python that has PyTorch, whatever the job script exports.
ENVIRONMENT = {
    "ACCELERATE_USE_CPU": "1",
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# A rank spends most of its short life importing, and much of that looking for garbage in vain.
QUICK_START = "import atexit, gc; gc.set_threshold(1_000_000); atexit.register(gc.freeze)"
EVERYWHERE = [
    "no GPUs: ranks run on the CPU over gloo",
    "CPU masks and memory limits are not enforced",
    "every module and environment holds the same PyTorch",
    "Python collects garbage less often",
]
CONTAINERS = {"singularity", "apptainer", "shifter", "podman-hpc"}
STAND_INS = {"ibrun", "set_gpu_rank", *CONTAINERS}


def overrides(pose):
    software = pose.software
    commands = {*software.commands, *(name for one in software.modules for name in one.commands)}
    stand_ins = sorted(commands & STAND_INS)
    if any(module.conda for module in software.modules):
        stand_ins.append("conda")
    if pose.pbs:
        stand_ins += ["PBS", "PALS mpiexec"]
    if any(kind.gpu_model for kind in pose.nodes.values()):
        stand_ins.append("nvidia-smi")
    return [
        *EVERYWHERE,
        *(f"{name}={value}" for name, value in ENVIRONMENT.items()),
        *(f"{name} is a stand-in" for name in stand_ins),
    ]

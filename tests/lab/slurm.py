"""Real Slurm with accounting, configured from a pose."""

import json

from tests.lab import network
from tests.lab.machine import HERE, USER, wait_until

DATABASE = (
    "--no-defaults --user=root --datadir=/run/mysqld/data --innodb-buffer-pool-size=32M "
    "--innodb-log-file-size=8M --innodb-use-native-aio=0 --innodb-stats-persistent=0"
)
ACCOUNTING = "DbdHost=localhost\nSlurmUser=root\nStorageType=accounting_storage/mysql\n"
# config_overrides lets two cores pass for a whole node.
SETTINGS = """\
SlurmUser=root
StateSaveLocation=/run/slurm/controller
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
ReturnToService=2
SlurmdTimeout=20
KillWait=2
JobRequeue=0
JobSubmitPlugins=lua
MailProg=/bin/true
Epilog=/opt/lab/boot/epilog
TaskProlog=/opt/lab/boot/task-prolog
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=31536000
ResumeTimeout=65000
# Otherwise sinfo hides the nodes on paper until the controller has begun to power them up.
PrivateData=cloud
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=associations,limits,qos
"""
ERRORS = {
    "UNSPECIFIED": -1,
    "ACCESS_DENIED": 2002,
    "INVALID_ACCOUNT": 2045,
    "ACCOUNTING_POLICY": 2050,
    "INVALID_TIME_LIMIT": 2051,
    "INVALID_QOS": 2066,
    "INVALID_GRES": 2072,
}
GPU_VARIABLES = {"nvidia": "nvidia_gpu_env", "amd": "amd_gpu_env"}


class Slurm:
    def __init__(self, machine, pose, first_job):
        self.machine, self.pose, self.first_job = machine, pose, first_job

    def start(self):
        machine, pose = self.machine, self.pose
        machine.write("/etc/slurm/slurm.conf", slurm_conf(pose, self.first_job))
        machine.write("/etc/slurm/gres.conf", gres_conf(pose))
        machine.write("/etc/slurm/job_submit.lua", submit_filter(pose))
        # Naming the plugin keeps slurmd from looking for cgroups, which the lab does not mount.
        machine.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        machine.write("/etc/slurm/slurmdbd.conf", ACCOUNTING, 0o600)
        for command in machine.path("/opt/lab/slurm").iterdir():
            machine.link(f"/opt/lab/local/bin/{command.name}", f"/opt/lab/slurm/{command.name}")
        machine.link("/opt/lab/local/bin/srun", "/opt/lab/stand_ins/srun")
        if pose.slurm.welcome or pose.slurm.shifter:
            machine.link("/opt/lab/local/bin/sbatch", "/opt/lab/stand_ins/sbatch.py")
        self._start_accounting()
        machine.admin(f"mkdir -p /run/slurm/{{controller,{','.join(pose.live_nodes)}}}")
        machine.spawn("slurmctld", "slurmctld -D -c")
        self._wait_for_port(6817, "slurmctld")
        # Limits on GPUs can be set only once the controller has told the database of them.
        self._manage(set_limits(pose))
        self._occupy_the_rest()
        self._start_nodes(pose.live_nodes)

    def _occupy_the_rest(self):
        """A hidden job holds the nodes that exist only on paper, so no other job lands on them."""
        count = sum(kind.count - len(kind.names) for kind in self.pose.nodes.values())
        self.machine.admin(f"sbatch -p others -N {count} -t 1-0 --exclusive -D / --wrap true")
        placed = "squeue -h -p others -t CONFIGURING"
        wait_until(lambda: self.machine.admin(placed), "the hidden job to take its nodes")

    def _start_accounting(self):
        machine = self.machine
        if not machine.succeeds("test -d /run/mysqld/data"):
            machine.admin(f"mariadb-install-db {DATABASE} --skip-test-db --skip-name-resolve")
            machine.spawn("mariadbd", f"mariadbd {DATABASE} --skip-networking")
        empty = "mariadb --no-defaults -e 'drop database if exists slurm_acct_db'"
        wait_until(lambda: machine.succeeds(empty), "MariaDB")
        machine.spawn("slurmdbd", "slurmdbd -D")
        self._wait_for_port(6819, "slurmdbd")
        self._manage(enrol(self.pose))

    def _manage(self, commands):
        self.machine.admin("sacctmgr -i >/dev/null", stdin="\n".join([*commands, "exit\n"]))

    def _wait_for_port(self, port, daemon):
        wait_until(lambda: self.machine.admin(f"ss -Hltn sport = {port}"), daemon)

    def boot(self, nodes):
        # Back within a second, a node would not look rebooted, and its jobs would run for ever.
        self.machine.admin(f"scontrol update nodename={','.join(nodes)} state=down reason=reboot")
        self._start_nodes(nodes)

    def _start_nodes(self, nodes):
        network.boot(self.machine, self.pose, nodes, lambda node: f"slurmd -D -c -N {node}")
        wait_until(lambda: all(self._is_up(node) for node in nodes), "the nodes to register")

    def _is_up(self, node):
        state = self.machine.admin(f"sinfo -hN -n {node} -o %t").split()
        return state[0] in ("idle", "mix", "alloc", "plnd")

    def kill(self, node):
        self.machine.end(f"/run/nodes/{node}")

    def stop(self):
        self.machine.end("/run/slurmctld.lab", "/run/slurmdbd.lab", "/run/nodes/*")
        self.machine.admin("rm -rf /run/slurm")

    def jobs(self):
        """(id, name, state) of each job. The controller is ahead of the database, so it wins."""
        listings = self.machine.admin(
            f"sacct -nXP -u {USER} -S now-1days -o jobid,state,jobname\n"
            f"squeue -h -u {USER} -t all -o '%i|%T|%j'"
        )
        rows = [line.split("|", 2) for line in listings.splitlines()]
        latest = {job: (job, name, state.split()[0]) for job, state, name in rows}
        return sorted(latest.values())

    def cancel(self, jobs):
        self.machine.admin(f"scancel --quiet {' '.join(jobs)}")


def slurm_conf(pose, first_job):
    site = pose.slurm
    lines = [
        f"ClusterName={site.cluster_name or pose.name}",
        f"SlurmctldHost={pose.login}",
        f"AccountingStorageHost={pose.login}",
        f"FirstJobId={first_job}",
        f"EnforcePartLimits={'ALL' if site.over_limit == 'refused' else 'NO'}",
        f"SelectTypeParameters={'CR_Core_Memory' if site.memory_per_cpu_mb else 'CR_Core'}",
    ]
    if site.memory_per_cpu_mb:
        lines.append(f"DefMemPerCPU={site.memory_per_cpu_mb}")
    if any(kind.gres for kind in pose.nodes.values()):
        lines += ["GresTypes=gpu", "AccountingStorageTRES=gres/gpu"]
    for name, kind in pose.nodes.items():
        lines.append(f"NodeName={','.join(kind.names)} {_hardware(kind)}")
        lines += [f"NodeName={rest} {_hardware(kind)} State=CLOUD" for rest in _rest(pose, [name])]
    lines += [_partition(pose, name, queue) for name, queue in pose.queues.items()]
    lines.append(f"PartitionName=others Hidden=YES Nodes={','.join(_rest(pose, pose.nodes))}")
    return SETTINGS + "\n".join(lines) + "\n"


def _rest(pose, kinds):
    """The centre's other nodes. They let a dry run of a large job pass, and never run one."""
    spare = {name: pose.nodes[name].count - len(pose.nodes[name].names) for name in kinds}
    return [f"{name}-busy[1-{count}]" for name, count in spare.items() if count]


def _hardware(kind):
    return _pairs(
        Sockets=1,
        CoresPerSocket=kind.cores,
        ThreadsPerCore=kind.threads,
        RealMemory=kind.memory_mb,
        Gres=kind.gres and f"{kind.gres}:{kind.gpus}",
        Features=",".join(kind.features) or None,
    )


def _partition(pose, name, queue):
    live = [node for kind in queue.nodes for node in pose.nodes[kind].names]
    visible = not pose.slurm.limits_in_qos
    accounts = None if queue.accounts is None else ",".join(queue.accounts) or "root"
    return _pairs(
        PartitionName=name,
        Nodes=",".join([*live, *_rest(pose, queue.nodes)]),
        Default="YES" if name == pose.default_queue else None,
        DefaultTime=pose.slurm.default_minutes,
        MaxTime=queue.max_minutes if visible else None,
        MaxNodes=queue.max_nodes if visible else None,
        OverSubscribe=None if queue.shared else "EXCLUSIVE",
        AllowAccounts=accounts,
        QOS=f"part-{name.lower()}",
    )


def gres_conf(pose):
    lines = []
    for kind in pose.nodes.values():
        if kind.gres:
            line = _pairs(
                NodeName=",".join(kind.names),
                Name="gpu",
                Type=kind.gres.partition(":")[2] or None,
                File=f"/run/gpu/[0-{kind.gpus - 1}]",
                Flags=GPU_VARIABLES[kind.vendor],
            )
            lines.append(line + "\n")
    return "".join(lines)


def enrol(pose):
    """The sacctmgr commands that enrol the user."""
    site = pose.slurm
    yield f"add cluster {site.cluster_name or pose.name}"
    names = ",".join([*site.qos, *(f"part-{name.lower()}" for name in pose.queues)])
    yield f"add qos {names} {'Flags=DenyOnLimit' if site.over_limit == 'refused' else ''}"
    allowed = f"qos={','.join({site.default_qos, *site.qos})} defaultqos={site.default_qos}"
    for account in pose.user.accounts:
        yield f"add account {account}"
        yield f"add user {USER} account={account} {allowed}"


def set_limits(pose):
    site = pose.slurm
    settings = {name: _qos(limits, sized=True) for name, limits in site.qos.items()}
    for name, queue in pose.queues.items():
        settings[f"part-{name.lower()}"] = _qos(queue, sized=site.limits_in_qos)
    return [f"modify qos {name} set {limits}" for name, limits in settings.items() if limits]


def _qos(limits, sized):
    per_job = {"node": sized and limits.max_nodes, "cpu": limits.max_cpus}
    per_job["gres/gpu"] = limits.max_gpus
    return _pairs(
        MaxWall=limits.max_minutes if sized else None,
        MaxTRESPerJob=",".join(f"{name}={most}" for name, most in per_job.items() if most) or None,
        MaxTRESPerUser=limits.max_gpus_per_user and f"gres/gpu={limits.max_gpus_per_user}",
        MaxJobsPerUser=limits.max_running,
        MaxSubmitJobsPerUser=limits.max_submitted,
    )


def submit_filter(pose):
    clauses = []
    for rule in pose.slurm.rules:
        action = rule.then or f"return {ERRORS[rule.error]}"
        if rule.refuse:
            message = json.dumps(rule.refuse).replace("@gpus@", '" .. gpus .. "')
            action = f"slurm.log_user('%s', {message}) {action}"
        clauses.append(f"if {rule.when} then {action} end")
    template = (HERE / "job_submit.lua").read_text(encoding="utf-8")
    return template.replace("@DEFAULT_QUEUE@", pose.default_queue).replace(
        "-- @RULES@", "\n  ".join(clauses)
    )


def _pairs(**settings):
    return " ".join(f"{name}={value}" for name, value in settings.items() if value is not None)

"""This lists every option of sbatch, by what gpud does with it."""

from gpud.cli.launch.slurm.getopt import table

_OBEYED = """
    begin,b= chdir,D= cpus-per-gpu= cpus-per-task,c= dependency,d= error,e= export= gpus,G=
    gpus-per-node= gpus-per-task= gres= hold,H job-name,J= mail-type= mem= mem-per-cpu=
    mem-per-gpu= mincpus= nice=? nodes,N= ntasks,n= ntasks-per-gpu= ntasks-per-node=
    ntasks-per-tres= open-mode= output,o= signal= tasks-per-node= time,t= tres-per-task= workdir=
"""
# These choose among a cluster's machines or say who pays. The user is told that they are ignored.
_IGNORED = """
    account,A= cluster= clusters,M= cluster-constraint= constraint,C= core-spec,S= cores-per-socket=
    cpu-freq= distribution,m= exclude,x= exclusive=? extra-node-info,B= gpu-bind= gpu-freq= hint=
    mail-user= mem-bind= network= nodefile,F= nodelist,w= ntasks-per-core= ntasks-per-socket=
    overcommit,O partition,p= prefer= qos,q= sockets-per-node= thread-spec= threads-per-core=
    time-min= tmp= tres-bind=
"""
# These are labels, or ask for what happens on one box anyway.
_HARMLESS = """
    acctg-freq= comment= contiguous delay-boot= extra= gres-flags= mcs-label= no-kill,k=?
    oversubscribe,s power= profile= propagate=? segment= spread-job stepmgr switches= use-min-nodes
    verbose,v wckey=
"""
_NO_SUCH_THING = "gpud has no such thing"
_REFUSED = {
    "bb= bbf= licenses,L= oom-kill-step=? resv-ports=?": _NO_SUCH_THING,
    "container= container-id=": "begin a `gpud submit` with `docker run` or `podman run` instead",
    "deadline=": "gpud does not cancel a job that starts too late",
    "gid= uid=": "a job runs as the user who submits it",
    "gpus-per-socket=": "give the number of cards with --gpus",
    "priority=": "use --nice, which orders your own jobs",
    "reboot": "gpud does not reboot the box",
    "reservation=": "for a reservation of gpud's, use `gpud submit --in ID`",
}
_ONLY_SBATCH = """
    array,a= batch= context= export-file= get-user-env=? help,h ignore-pbs input,i=
    kill-on-invalid-dep= no-requeue parsable quiet,Q requeue test-only usage version,V wait,W
    wait-all-nodes= wrap=
"""

SHARED = " ".join([_OBEYED, _IGNORED, _HARMLESS, *_REFUSED])
"""These are the options that srun has too, in the form that `table` takes."""
SBATCH = table(SHARED + _ONLY_SBATCH)

IGNORED = {*table(_IGNORED).values, "batch"}
HARMLESS = {*table(_HARMLESS).values, "get-user-env", "wait-all-nodes"}
REFUSED = {name: why for spec, why in _REFUSED.items() for name in table(spec).values} | {
    "context": _NO_SUCH_THING,
    "export-file": "name the variables with --export",
    "input": "redirect the input inside the script, as in `python train.py < FILE`",
}

BASIC = {
    *("--gpus", "-G", "--gpus-per-node", "--gpus-per-task", "--cpus-per-task", "-c"),
    *("--mem", "--time", "-t", "--job-name", "-J", "--output", "-o", "--array", "-a"),
}
"""Every release has read these options, as they are written here, and also `--gres=gpu`."""

VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_CONTAINER": "container",
    "SBATCH_CPUS_PER_GPU": "cpus-per-gpu",
    "SBATCH_ERROR": "error",
    "SBATCH_EXPORT": "export",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GRES": "gres",
    "SBATCH_IGNORE_PBS": "ignore-pbs",
    "SBATCH_INPUT": "input",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_NO_REQUEUE": "no-requeue",
    "SBATCH_OPEN_MODE": "open-mode",
    "SBATCH_OUTPUT": "output",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_REQUEUE": "requeue",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_SIGNAL": "signal",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
    "SBATCH_WAIT": "wait",
}
"""sbatch reads these as options. They win over #SBATCH lines, and lose to the command line."""

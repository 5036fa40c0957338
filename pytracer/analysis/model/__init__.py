"""Typed facts about a job, joined from every source. It holds no sentences."""

# First, since Python maps and unmaps its stack hundreds of times if this is many imports deep.
import numpy

from pytracer.analysis.model.calls.wait_graph import BlockedCall
from pytracer.analysis.model.job import Diagnosis, Job
from pytracer.analysis.model.log_messages import LogMessage
from pytracer.analysis.model.processes.tree import Task
from pytracer.analysis.model.state import SECOND, GroupState, Member, RankState, Wait

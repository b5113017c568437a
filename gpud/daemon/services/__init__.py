"""What users can ask of the daemon. Each route of the API calls one of these services."""

from dataclasses import dataclass

from gpud.daemon.services.control import JobControl
from gpud.daemon.services.edits import JobEdits
from gpud.daemon.services.explanations import JobExplanations
from gpud.daemon.services.maintenance import Maintenance
from gpud.daemon.services.measurements import JobMeasurements
from gpud.daemon.services.notices import UserNotices
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.services.reports import Reports
from gpud.daemon.services.running_jobs import RunningJobs
from gpud.daemon.services.selftest import SelftestSupport
from gpud.daemon.services.status import Status
from gpud.daemon.services.submit import Submitter


@dataclass(frozen=True)
class Services:
    """This holds all the services of one daemon."""

    submitter: Submitter
    control: JobControl
    maintenance: Maintenance
    edits: JobEdits
    running: RunningJobs
    queries: JobQueries
    explanations: JobExplanations
    status: Status
    reports: Reports
    measurements: JobMeasurements
    notices: UserNotices
    selftest: SelftestSupport

"""The default method on a Swin, with its shortcut and on the whole model, in equal time.

python benchmarks/swin_shortcut.py TRAIN_PHOTOS TEST_PHOTOS
"""

from dataclasses import replace

from common import FOLDER, contest, contest_parser, note, publish

from gpatch.evaluation.scorer import Attack, score
from gpatch.settings import Settings
from gpatch.training.loop import Training
from gpatch.training.plan import Plan

parser = contest_parser(__doc__, "microsoft/swin-base-patch4-window7-224", size=80, limit=150)
parser.add_argument("--minutes", type=float, default=4)
options = parser.parse_args()

victim, training, _, test = contest(options)
plan = Plan.make(victim, Settings(size=options.size, minutes=options.minutes))


def measure(sparse: bool) -> dict:
    patch = Training(replace(plan, method=replace(plan.method, sparse=sparse)), training).run()
    row = {"shortcut": sparse, "images_seen": patch.training["images_seen"]}
    return note(row | score({0: Attack(patch, patch.info["target"])}, test)[0].figures())


about = {"model": options.model, "size": options.size, "minutes": options.minutes}
publish(f"{FOLDER}swin-shortcut", [measure(False), measure(True)], **about)

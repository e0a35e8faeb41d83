"""Enters a study in the site's account, or finds it there, and splits the site's rows as that entry says."""

import hashlib
from dataclasses import replace

import numpy as np

from steadfed_core.errors import InputError
from steadfed_core.randomness import derive
from steadfed_core.settings.federation import Plan
from steadfed_worker.consent.desk import Desk
from steadfed_worker.data.loading import split
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.resources import Split
from steadfed_worker.privacy.account import ACCOUNT, Account, Entry
from steadfed_worker.privacy.accounting import COUNT_SHARE, terms_for
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.record import RECORD
from steadfed_worker.site import Site


def account_of(site: Site) -> Account:
    """Unless it is given, it goes with the site's consent, which all its studies share."""
    usual = site.state / ACCOUNT if site.consent is None else Desk(site.consent.desk).account.path
    return Account(site.account or usual, site.durable)


def enrol(site: Site, plan: Plan, rows: Rows | Split, site_secret: bytes) -> tuple[Entry, Split]:
    budget = plan.privacy
    assert budget is not None
    account = account_of(site)
    entry = account.find(plan.run_id)
    if entry is None and (site.state / RECORD).exists():
        raise InputError(
            f"{site.state} has taken part in this study, but {account.path} has no record of it, so what was spent "
            "is unknown. Restore that file, or pass the same --account as before."
        )
    secret = derive(site_secret, "privacy") if entry is None else entry.secret
    parts = _split(rows, plan, secret) if isinstance(rows, Rows) else rows
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part.x).data)
        digest.update(np.ascontiguousarray(part.y).data)
    if entry is None:
        count = len(parts[0]) + Chance(derive(secret, "count")).whole_laplace(COUNT_SHARE * budget.epsilon)
        limit = None if site.consent is None else Desk(site.consent.desk).policy.max_epsilon
        terms = terms_for(plan, count, account.described(budget))
        entry = account.open(Entry(plan.run_id, secret, digest.hexdigest(), terms), limit)
    if (entry.terms.epsilon, entry.terms.delta) != (budget.epsilon, budget.delta):
        raise InputError(
            f"this study began with ε = {entry.terms.epsilon:g} and δ = {entry.terms.delta:g}, and the coordinator now "
            "asks for another budget. Have it restore them, or start a new study."
        )
    if (entry.rows, entry.secret) != (digest.hexdigest(), secret):
        raise InputError(
            f"the rows of {site.name}, or the way they are read, are not those that this study's privacy was set for "
            f"in {account.path}. Restore them, or start a new study."
        )
    return entry, parts


def _split(rows: Rows, plan: Plan, secret: bytes) -> Split:
    """By a coin for each row. With a fixed number of test rows, one row could push another across."""
    if rows.is_train is None:
        rows = replace(rows, is_train=~Chance(derive(secret, "split")).coins(len(rows), plan.data.test_fraction))
    return split(rows, plan.data, secret)

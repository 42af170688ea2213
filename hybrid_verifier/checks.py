"""`check`, for one certificate or for a folder of results."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import existing_file
from hybrid_verifier.proof import checking

if TYPE_CHECKING:
    from hybrid_verifier.runs.checking.outcomes import CheckedFolder


def check(
    certificate: bytes | str | os.PathLike[str],
    model: Any = None,
    *,
    jobs: int | None = None,
    **reading: Any,
) -> "checking.Checked | CheckedFolder":
    """Proves a certificate's claim again, with none of the search's code.

    `certificate` is a file, a result's bytes, or a folder of results, which `jobs` cores share.
    `model` is a file or what `load` returned; a folder's results name their own. A file is read
    with the flags that the certificate records, and `load`'s keywords override them.
    """
    if isinstance(certificate, str | os.PathLike) and Path(certificate).is_dir():
        from hybrid_verifier.runs.checking.folder import check_folder

        return check_folder(Path(certificate), model, reading, jobs)
    if model is None:
        if not isinstance(certificate, bytes):
            existing_file(Path(certificate))
        raise InputError("No model is given: name one after the certificate, or check its folder.")
    return checking.check(certificate, model, **reading)

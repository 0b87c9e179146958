"""Certificates for 127.0.0.1."""

import subprocess


def certify(folder, name, signer=None):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += [
        "-subj",
        f"/CN={name}",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    if signer:
        command += ["-CA", signer["certificate"], "-CAkey", signer["key"]]
    subprocess.run(command, check=True, capture_output=True)
    return {"certificate": certificate, "key": key}

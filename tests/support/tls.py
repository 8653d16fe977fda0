import ssl

import trustme


def tls_for_localhost(ca_file):
    """A server's context. The certificate of the authority that a client must trust is written to the file."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file)
    return context

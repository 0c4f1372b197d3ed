"""NSL-KDD and KDD Cup 1999. They lack the ports and packets of the common features."""

from sklearn_advnids.datasets._layout import Sensor, words

_FEATURES = words("""
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent
    hot num_failed_logins logged_in num_compromised root_shell su_attempted num_root
    num_file_creations num_shells num_access_files num_outbound_cmds is_host_login
    is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
    srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count
    dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
    dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate
    dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""")

LAYOUT = Sensor(
    name="NSL-KDD",
    features=_FEATURES,
    columns={
        "attack": words("attack attack_type class xAttack labels label outcome"),
        "is_host_login": "is_hot_login",  # as the cup's description has it
        "srv_serror_rate": "srv_error_rate",
    },
    kinds={"protocol_type": "lower", "service": "lower", "flag": "upper"},
    common={"protocol": "protocol_type"},
    header=(*_FEATURES, "class", "difficulty"),
    n_optional=2,
    row_start=r"[\d.]+,(tcp|udp|icmp),",
    attacks=words("""
        apache2 back buffer_overflow ftp_write guess_passwd httptunnel imap ipsweep land
        loadmodule mailbomb mscan multihop named neptune nmap perl phf pod portsweep
        processtable ps rootkit saint satan sendmail smurf snmpgetattack snmpguess spy
        sqlattack teardrop udpstorm warezclient warezmaster worm xlock xsnoop xterm
        Probe R2L U2R
    """),
)

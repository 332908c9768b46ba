"""Sends a congestion notification to QP1 of each host. Usage: cnp.py HOST..."""

import socket
import sys

from scapy.contrib.roce import cnp
from scapy.layers.inet import IP, UDP


def main() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        for host in sys.argv[1:]:
            address = socket.gethostbyname(host)
            header = IP(src=socket.gethostbyname("node0-ib"), dst=address, flags="DF", id=7)
            raw.sendto(bytes(header / UDP(sport=49152, dport=4791) / cnp(1)), (address, 0))


if __name__ == "__main__":
    main()

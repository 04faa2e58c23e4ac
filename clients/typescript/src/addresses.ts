import { BlockList, isIP } from "node:net";

const SOCKET = /^unix(-abstract)?:/;
const SCHEME = /^(dns|ipv4|ipv6):(\/\/[^/]*\/)?/;

const LOCAL = new BlockList();
LOCAL.addSubnet("127.0.0.0", 8);
LOCAL.addAddress("0.0.0.0");
LOCAL.addAddress("::1", "ipv6");
LOCAL.addAddress("::", "ipv6");

/** The gRPC targets that an address lists. */
export function targetsOf(address: string): string[] {
  // In these schemes of gRPC's, a comma is part of the target.
  if (!address.includes(",") || SOCKET.test(address) || /^ipv[46]:/.test(address)) return [address];
  const targets = address.split(",").map((target) => target.trim());
  if (targets.includes("")) {
    throw new TypeError(`the list of addresses ${JSON.stringify(address)} has an empty entry`);
  }
  return targets;
}

/** Whether a target is this machine. */
export function isLocal(target: string): boolean {
  return SOCKET.test(target) || target.replace(SCHEME, "").split(",").map(hostOf).some(isLocalHost);
}

function hostOf(endpoint: string): string {
  const [, bracketed, plain] = /^\[(.*)\]|^([^:]*):[^:]*$/.exec(endpoint) ?? [];
  return bracketed ?? plain ?? endpoint;
}

function isLocalHost(host: string): boolean {
  const version = isIP(host);
  if (version === 0) return /(^|\.)localhost\.?$/i.test(host);
  return LOCAL.check(host, version === 4 ? "ipv4" : "ipv6");
}

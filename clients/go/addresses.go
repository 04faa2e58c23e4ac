package shortlist

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const defaultAddress = "127.0.0.1:50051"

var (
	socketScheme = regexp.MustCompile(`^unix(-abstract)?:`)
	hostScheme   = regexp.MustCompile(`^(dns|passthrough):(//[^/]*/|/)?`)
	localName    = regexp.MustCompile(`(?i)^$|(^|\.)localhost\.?$`)
)

// targetsOf returns the gRPC targets that an address lists.
func targetsOf(address string) ([]string, error) {
	// In the path of a socket, a comma is part of the target.
	if !strings.Contains(address, ",") || socketScheme.MatchString(address) {
		return []string{address}, nil
	}
	targets := strings.Split(address, ",")
	for i, target := range targets {
		targets[i] = strings.TrimSpace(target)
	}
	if slices.Contains(targets, "") {
		return nil, fmt.Errorf("the list of addresses %q has an empty entry", address)
	}
	return targets, nil
}

// isLocal reports whether a target is this machine. grpc-go by itself spares only some spellings
// of that from the proxy.
func isLocal(target string) bool {
	endpoint := hostScheme.ReplaceAllString(target, "")
	host, _, err := net.SplitHostPort(endpoint)
	if err != nil {
		host = strings.Trim(endpoint, "[]")
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback() || ip.Unmap().IsUnspecified()
	}
	return socketScheme.MatchString(target) || localName.MatchString(host)
}

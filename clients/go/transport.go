// This file connects to the servers of an address, chooses one for each call, and retries.
//
// Each entry of the address has a gRPC channel of its own. gRPC resolves the entry's name, balances
// over its records and reconnects. Moving between entries and retrying are done here, because
// gRPC's retry policy cannot give the behaviour that docs/clients.md describes.

package shortlist

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "shortlist/shortlistv1"
)

const (
	pollInterval = 5 * time.Millisecond
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 2 * time.Second
)

var (
	socketScheme = regexp.MustCompile(`^unix(-abstract)?:`)
	hostScheme   = regexp.MustCompile(`^(dns|passthrough):(//[^/]*/|/)?`)
	localName    = regexp.MustCompile(`(?i)^$|(^|\.)localhost\.?$`)
)

var defaultDialOptions = []grpc.DialOption{
	grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt)),
	// Calls fail at once while gRPC waits to reconnect. Its default wait, 1 s growing to 2 min,
	// would spend every retry on a server that is already back.
	grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{
			BaseDelay: firstBackoff, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second,
		},
		MinConnectTimeout: 20 * time.Second,
	}),
	grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
	// A server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth ping in one silence,
	// so pings must not be more frequent than this.
	grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute, Timeout: 20 * time.Second}),
}

type stub = pb.ShortlistServiceClient

// dial opens one channel per entry of the address.
func (c *Client) dial(address string) error {
	targets := []string{address}
	if !socketScheme.MatchString(address) { // The path of a socket may have a comma.
		targets = strings.Split(address, ",")
	}
	for _, target := range targets {
		if target = strings.TrimSpace(target); target == "" {
			return fmt.Errorf("the list of addresses %q has an empty entry", address)
		}
		own := []grpc.DialOption{grpc.WithTransportCredentials(c.credentials)}
		if isLocal(target) {
			own = append(own, grpc.WithNoProxy())
		}
		channel, err := grpc.NewClient(target, slices.Concat(defaultDialOptions, own, c.dialOptions)...)
		if err != nil {
			return err
		}
		c.channels = append(c.channels, channel)
	}
	c.turn.Store(rand.Uint32()) // A random start spreads out programs that make one call each.
	return nil
}

// Close closes the connections, which ends the calls in flight.
func (c *Client) Close() (err error) {
	c.closed.Store(true)
	for _, channel := range c.channels {
		err = errors.Join(err, channel.Close())
	}
	return err
}

// retry repeats rounds of attempts for as long as they end with Unavailable.
func (c *Client) retry(ctx context.Context, attempt func(stub) error) error {
	for left, wait := c.retries, firstBackoff; ; left, wait = left-1, min(2*wait, maxBackoff) {
		if err := c.round(ctx, attempt); status.Code(err) != codes.Unavailable || left == 0 {
			return err
		}
		// Jitter keeps the clients of a restarted server from all returning at once.
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// round tries each entry once, connected ones first, for as long as they are Unavailable.
func (c *Client) round(ctx context.Context, attempt func(stub) error) error {
	turn, untried := c.turn.Add(1), slices.Clone(c.channels)
	for {
		chosen := choose(ctx, untried, turn)
		untried = slices.DeleteFunc(untried, func(each *grpc.ClientConn) bool { return each == chosen })
		err := attempt(pb.NewShortlistServiceClient(chosen))
		if status.Code(err) == codes.Canceled && ctx.Err() == nil && !c.closed.Load() {
			// A stopping gRPC server cancels the calls that it has not yet taken up.
			err = status.Error(codes.Unavailable, "the server cancelled the call")
		}
		if status.Code(err) != codes.Unavailable || len(untried) == 0 {
			return err
		}
	}
}

// choose prefers a connected channel, and waits while none is connected and one may yet be. With
// only one channel, gRPC waits for the connection itself.
func choose(ctx context.Context, channels []*grpc.ClientConn, turn uint32) *grpc.ClientConn {
	for ; len(channels) > 1 && ctx.Err() == nil; time.Sleep(pollInterval) {
		ready, isConnecting := []*grpc.ClientConn{}, false
		for _, channel := range channels {
			switch channel.GetState() {
			case connectivity.Ready:
				ready = append(ready, channel)
			case connectivity.Idle, connectivity.Connecting:
				channel.Connect()
				isConnecting = true
			}
		}
		if len(ready) > 0 {
			return ready[turn%uint32(len(ready))]
		}
		if !isConnecting {
			break
		}
	}
	return channels[turn%uint32(len(channels))]
}

// isLocal reports whether a target is this machine. grpc-go itself bypasses the proxy for only some
// spellings of such a target.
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

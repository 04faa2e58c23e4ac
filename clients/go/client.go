// Package shortlist is the client of Shortlist, a gRPC service that samples N candidates from one
// prompt and returns the best valid one. The messages are in [shortlist/shortlistv1].
//
// A call fails with an [*Error]. Its context's deadline covers all of its retries.
package shortlist

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"shortlist/shortlistv1"
)

// Client is a connection to Shortlist servers. It is safe for concurrent use.
type Client struct {
	channels *channels
	settings
}

// New returns a client of the server at address, or at 127.0.0.1:50051 if address is empty.
// The address may list several, with commas: calls take turns at them. It connects on the first
// call.
func New(address string, options ...Option) (*Client, error) {
	settings, err := newSettings(options)
	if err != nil {
		return nil, fmt.Errorf("shortlist: %w", err)
	}
	channels, err := openChannels(cmp.Or(address, defaultAddress), settings)
	if err != nil {
		return nil, fmt.Errorf("shortlist: %w", err)
	}
	return &Client{channels, settings}, nil
}

// Close closes the connections, which ends the calls in flight.
func (c *Client) Close() error {
	return c.channels.close()
}

// Generate returns when every candidate has finished. A response always has Best: if no candidate
// is valid, the error is a [*NoValidCandidateError].
func (c *Client) Generate(
	ctx context.Context, request *shortlistv1.GenerateRequest, options ...CallOption,
) (*shortlistv1.GenerateResponse, error) {
	return answer(request, options, c.generator(ctx, options))
}

// Rank is as [Client.Generate], but texts are the candidates. It samples nothing.
func (c *Client) Rank(
	ctx context.Context, request *shortlistv1.GenerateRequest, texts []string, options ...CallOption,
) (*shortlistv1.GenerateResponse, error) {
	send := func(sent *shortlistv1.GenerateRequest) (*shortlistv1.GenerateResponse, error) {
		return unary(ctx, c, stub.Rank, &shortlistv1.RankRequest{Request: sent, Texts: texts}, options)
	}
	return answer(request, options, send)
}

// Stream yields the events of one generation. Ranging over it makes the call, leaving the loop
// cancels it, and an error ends it. If no candidate is valid, the result event has no Best.
func (c *Client) Stream(
	ctx context.Context, request *shortlistv1.GenerateRequest, options ...CallOption,
) iter.Seq2[*shortlistv1.StreamGenerateResponse, error] {
	return func(yield func(*shortlistv1.StreamGenerateResponse, error) bool) {
		plan, refusal := newPlan(request, options)
		if refusal != nil {
			yield(nil, refusal)
			return
		}
		generate := c.generator(ctx, options)
		ctx, cancel := context.WithCancel(c.withMetadata(ctx, options))
		defer cancel()

		// Only the first event is retried: a later restart would repeat what the caller has seen.
		var stream shortlistv1.ShortlistService_StreamGenerateClient
		var event *shortlistv1.StreamGenerateResponse
		err := c.call(ctx, func(s stub) (err error) {
			if stream, err = s.StreamGenerate(ctx, plan.request); err == nil {
				event, err = stream.Recv()
			}
			return err
		})
		for err == nil {
			if last, ok := event.Event.(*shortlistv1.StreamGenerateResponse_Result); ok {
				if last.Result, err = plan.settle(last.Result, generate); err != nil {
					yield(nil, err)
					return
				}
			}
			if !yield(event, nil) {
				return
			}
			// Recv alone would go on to deliver the events that are already buffered.
			if err = status.FromContextError(ctx.Err()).Err(); err == nil {
				event, err = stream.Recv()
			}
		}
		if err != io.EOF {
			yield(nil, fromStatus(err))
		}
	}
}

// RenderPrompt gives what the model would read for this request, and how many tokens that is.
func (c *Client) RenderPrompt(
	ctx context.Context, request *shortlistv1.GenerateRequest, options ...CallOption,
) (*shortlistv1.RenderPromptResponse, error) {
	return unary(ctx, c, stub.RenderPrompt, onTask(request, options), options)
}

// CheckConstraint compiles a constraint without generating, and says what no mask enforces.
func (c *Client) CheckConstraint(
	ctx context.Context, request *shortlistv1.CheckConstraintRequest, options ...CallOption,
) (*shortlistv1.CheckConstraintResponse, error) {
	return unary(ctx, c, stub.CheckConstraint, request, options)
}

// ServerInfo describes the model, the limits and the defaults.
func (c *Client) ServerInfo(
	ctx context.Context, options ...CallOption,
) (*shortlistv1.GetServerInfoResponse, error) {
	return unary(ctx, c, stub.GetServerInfo, &shortlistv1.GetServerInfoRequest{}, options)
}

func (c *Client) call(ctx context.Context, attempt func(stub) error) error {
	return retry(ctx, c.retries, func() error { return c.channels.round(ctx, attempt) })
}

func (c *Client) generator(ctx context.Context, options []CallOption) sender {
	return func(request *shortlistv1.GenerateRequest) (*shortlistv1.GenerateResponse, error) {
		return unary(ctx, c, stub.Generate, request, options)
	}
}

func answer(
	request *shortlistv1.GenerateRequest, options []CallOption, send sender,
) (*shortlistv1.GenerateResponse, error) {
	plan, err := newPlan(request, options)
	if err != nil {
		return nil, err
	}
	response, err := send(plan.request)
	if err == nil {
		response, err = plan.settle(response, send)
	}
	if err != nil {
		return nil, err
	}
	if response.Best == nil {
		return nil, newNoValidCandidateError(response)
	}
	return response, nil
}

func unary[Request, Response any](
	ctx context.Context,
	c *Client,
	method func(stub, context.Context, *Request, ...grpc.CallOption) (*Response, error),
	request *Request,
	options []CallOption,
) (*Response, error) {
	ctx = c.withMetadata(ctx, options)
	var response *Response
	err := c.call(ctx, func(s stub) (err error) {
		response, err = method(s, ctx, request)
		return err
	})
	if err != nil {
		return nil, fromStatus(err)
	}
	return response, nil
}
